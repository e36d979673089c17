"""Tables that would train without an error on something other than what they mean."""

import csv

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer

from pateraser_fl import InputError, ReadOptions, Schema, read_cohort
from pateraser_fl.data.infer.checks import outlier_findings
from pateraser_fl.data.reading import frame_cohort
from tests.data.clinic import (
    HEADER,
    changed,
    clinic,
    column,
    read,
    stops,
    text,
    warned,
    with_column,
)

ROWS = clinic(140)


def drawn(draw, name="x", rows=ROWS):
    """The clinic with a further column, which `draw(random, n)` fills."""
    values = draw(np.random.default_rng(1), len(rows) - 1)
    return with_column(rows, name, lambda n: str(values[n - 1]))


def cycled(name, values, rows=ROWS):
    return with_column(rows, name, lambda n: values[n % len(values)])


def narrow(n):
    """Ids, ages and outcomes alone."""
    return [[row[0], row[1], row[-1]] for row in clinic(n)]


def last(reading):
    return reading.cohort.schema.columns[-1]


@pytest.mark.parametrize(
    ("name", "low", "high"),
    [
        ("NHC", 10**6, 10**7),
        ("病历", 10**9, 10**10),
        ("IPP", 10**5, 10**6),
        ("Fallnummer", 2 * 10**5, 4 * 10**5),
    ],
)
def test_record_numbers_are_left_out_with_the_hint_to_give_them_as_ids(tmp_path, name, low, high):
    rows = drawn(
        lambda random, n: random.integers(low, high, n), name, [row[1:] for row in narrow(200)]
    )
    reading = read(tmp_path, rows, id=None)
    assert reading.left_out == {name: "id-like"}
    assert reading.possible_ids == (name,)


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, n: np.repeat(random.integers(200_000, 400_000, n // 4), 4),
        lambda random, n: random.permutation(
            np.repeat(random.integers(200_000, 400_000, n // 4), 4)
        ),
        lambda random, n: np.arange(n) // 4 + 1,
        lambda random, n: random.integers(10_700, 12_400, n),
        lambda random, n: random.integers(43_000, 45_000, n),
        lambda random, n: random.integers(0, 10**5, n) + random.choice([10**5, 8 * 10**7], n),
        lambda random, n: 100 + random.integers(1, 30, n).cumsum() * 3,
        lambda random, n: random.integers(10_000, 100_000, n),
    ],
    ids=[
        "visits",
        "shuffled visits",
        "counted visits",
        "SAS days",
        "spreadsheet days",
        "two series",
        "rising",
        "even",
    ],
)
def test_possible_record_or_day_numbers_stop(tmp_path, draw):
    with stops("'v' may be record numbers or dates", "--id v", "--drop v"):
        read(tmp_path, drawn(draw, "v", [row[1:] for row in narrow(200)]), id=None)


@pytest.mark.parametrize(
    "draw",
    [
        lambda random, n: random.integers(100, 450, n) * 1000,
        lambda random, n: random.lognormal(13, 1, n).astype(int),
        lambda random, n: random.normal(19_500, 2_500, n).astype(int),
        lambda random, n: random.normal(250_000, 50_000, n).astype(int),
        lambda random, n: random.choice([81, 100, 250, 325, 1000], n),
        lambda random, n: (random.integers(60, 76, n) * 2.54).round(2),
        lambda random, n: np.sort(random.integers(18, 95, n)),
        lambda random, n: random.lognormal(2 * (np.arange(n) % 3 == 0), 1.5).round(2),
    ],
    ids=[
        "cells",
        "costs",
        "age in days",
        "unrounded cells",
        "doses",
        "converted inches",
        "sorted ages",
        "a strong marker",
    ],
)
def test_real_amounts_stay_without_a_warning(tmp_path, draw):
    reading = read(tmp_path, drawn(draw, "v", narrow(400)))
    assert (last(reading).name, last(reading).kind, reading.warnings) == ("v", "number", ())


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("op", ["0117", "117"]),
        ("dx", ["0042", "042", "4019"]),
        ("ICD9", ["038.9", "401.9", "584.9"]),
    ],
)
def test_codes_are_categories(tmp_path, name, values):
    assert sorted(last(read(tmp_path, cycled(name, values * 2 + values[:1]))).categories) == sorted(
        values
    )


@pytest.mark.parametrize(
    "values",
    [
        ["038.9", "401.9"],
        ["250.01", "401.9", "428.0", "584.9"],
        ["99213", "99214", "27447", "93306"],
    ],
)
def test_possible_codes_stop_until_they_are_declared(tmp_path, values):
    with stops("--categories Diagnose"):
        read(tmp_path, cycled("Diagnose", values))
    assert not read(tmp_path, cycled("Diagnose", values), categories="Diagnose").warnings


@pytest.mark.parametrize("word", ["k.A.", "inconnu", "negative"])
def test_a_common_word_among_numbers_stops(tmp_path, word):
    with stops(f"--missing cycles={word}", "--categories cycles"):
        read(tmp_path, cycled("cycles", [word, "1", word, "2", "3", word, "4"]))


@pytest.mark.parametrize("mark", ["'--", "[Not Available]", ".r", "***", "(leer)"])
def test_an_unknown_mark_among_few_numbers_is_missing_and_named(tmp_path, mark):
    reading = read(tmp_path, cycled("cycles", [mark, "1", mark, "2", "3", mark, "4"]))
    assert np.isnan(column(reading, "cycles")).sum() == 60
    assert warned(reading, repr(mark), "60 of 140")


def test_a_mark_among_numbers_is_missing_among_categories_too_but_not_for_a_schema_that_names_it(
    tmp_path,
):
    staged = cycled("stage", ["I", "II", "'--", "I"])
    rows = cycled("treated", ["0", "1", "'--"], staged)
    first = read(tmp_path, rows)
    again = read(tmp_path, rows, Schema.from_dict(first.cohort.schema.to_dict()))
    assert np.isnan(column(first, "stage=I")).sum() == 35
    np.testing.assert_array_equal(again.cohort.features, first.cohort.features)
    assert (
        column(read(tmp_path, rows, read(tmp_path, staged).cohort.schema), "stage='--").sum() == 35
    )


def test_one_word_beside_two_numbers_stops(tmp_path):
    with stops("--missing diabetes=onbekend"):
        read(tmp_path, cycled("diabetes", ["0", "1", "onbekend"]))


@pytest.mark.parametrize(
    ("name", "low", "high", "width"),
    [
        ("total_charges", 1000, 60_000, 0),
        ("Kosten", 10**5, 10**6, 0),
        ("rbc_count", 4 * 10**6, 6 * 10**6, 0),
        ("platelets_on_admission", 26_000, 55_000, 0),
        ("age_days", 10_800, 23_700, 0),
        ("cost", 100, 90_000, 6),
    ],
)
def test_named_amounts_with_the_digits_of_record_numbers_stay(tmp_path, name, low, high, width):
    rows = drawn(
        lambda random, n: [f"{v:0{width}}" for v in random.integers(low, high, n)],
        name,
        narrow(400),
    )
    reading = read(tmp_path, rows)
    assert (last(reading).name, last(reading).kind, reading.warnings) == (name, "number", ())


@pytest.mark.parametrize(
    ("name", "flag"), [("icd9", "--categories"), ("dx1", "--categories"), ("PatNr", "--drop")]
)
def test_short_numbers_that_few_share_stop_by_their_name(tmp_path, name, flag):
    with stops(f"{flag} {name}"):
        read(tmp_path, drawn(lambda random, n: random.integers(100, 9999, n), name))


def test_a_code_with_its_label_among_numbers_stops(tmp_path):
    with stops("--missing 'pain=-9: missing'"):
        read(tmp_path, cycled("pain", ["-9: missing", *"1234"]))


@pytest.mark.parametrize("hazard", [1, 0.15])
def test_follow_up_of_staggered_entries_is_left_out_by_its_shape(tmp_path, hazard):
    random = np.random.default_rng(0)
    death, end = random.exponential(900 / hazard, 600), random.uniform(300, 1400, 600)
    rows = [
        [n, 50 + n % 30, round(min(a, b)), int(a < b)]
        for n, (a, b) in enumerate(zip(death, end, strict=True))
    ]
    assert warned(
        read(tmp_path, [["patient_id", "age", "v", "outcome"], *rows]),
        "'v'",
        "follow-up",
        "left out",
    )


def test_a_dash_among_classes_is_named_and_can_be_kept(tmp_path):
    rows = cycled("result", ["A", "B", "-", "A"])
    reading = read(tmp_path, rows, label="result")
    assert warned(reading, "35 of 140", "'-'")
    assert (
        read(tmp_path, rows, label="result", positive="-", as_is="result").cohort.labels.sum() == 35
    )
    schema = Schema.from_dict(reading.cohort.schema.to_dict() | {"classes": ["-", "A", "B"]})
    assert np.bincount(read(tmp_path, rows, schema).cohort.labels).tolist() == [35, 70, 35]


@pytest.mark.parametrize("positive", [(), ("pos",)])
def test_a_dash_that_is_the_only_other_class_is_negative(tmp_path, positive):
    rows = cycled("culture", ["pos", "-"])
    reading = read(tmp_path, rows, label="culture", positive=positive)
    assert warned(reading, "70 of 140", "count as a negative result")
    later = read(tmp_path, rows[:3], Schema.from_dict(reading.cohort.schema.to_dict()))
    assert later.cohort.labels.tolist() == [0, 1]


@pytest.mark.parametrize("zero", ["5.397605346934028e-79", "5.397605e-79", "5.4E-79"])
def test_the_zero_of_a_sas_transport_file_is_zero(tmp_path, zero):
    rows = cycled(
        "stays", ["0.0", zero, "1.0", "3.0"], changed(ROWS, "smoker", {"0": zero, "1": "1"}.get)
    )
    counted = read(tmp_path, rows, label="stays", positive=">0")
    assert counted.cohort.labels.sum() == 70
    assert counted.cohort.schema.binary[counted.cohort.schema.feature_names.index("smoker")]
    assert read(tmp_path, rows, label="smoker").cohort.schema.classes == ("0", "1")


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("last_name", ["Vorlund", "Tambrik"], "names"),
        ("Nachname", ["Vorlund", "Tambrik"], "names"),
        (
            "x",
            ["Vorlund"] * 30 + [f"Ta{a}{b}rik" for a in "abcdefghij" for b in "klmnopqrstu"],
            "names",
        ),
        ("month", ["17-Apr", "18-Jan"], "dates"),
        ("Monat", ["17. Mai", "Okt-18"], "dates"),
        ("day", [f"{day}-Apr" for day in range(1, 13)], "dates"),
    ],
)
def test_names_and_short_dates_are_not_published_as_categories(tmp_path, name, values, reason):
    assert read(tmp_path, cycled(name, values)).left_out[name].startswith(reason)


@pytest.mark.parametrize(
    ("name", "values"), [("drug_name", ["Aspirin", "Heparin"]), ("x", ["1-married", "2-separated"])]
)
def test_categories_that_resemble_names_or_dates_stay(tmp_path, name, values):
    assert list(last(read(tmp_path, cycled(name, values))).categories) == values


def test_a_table_with_one_test_a_row_is_told_to_pivot(tmp_path):
    def table(means):
        random = np.random.default_rng(0)
        rows = [
            [row[0], key, f"{random.normal(mean, mean / 20):.2f}", row[-1]]
            for row in ROWS[1:]
            for key, mean in means.items()
        ]
        return [["patient_id", "Analyt", "x", "outcome"], *rows]

    with stops("'x'", "'Analyt'", "pivot"):
        read(tmp_path, table({"Na": 140, "K": 4, "Hb": 13}))
    numbered = table({1: 140, 2: 4, 3: 13})
    assert not read(tmp_path, numbered).warnings
    visits = [["patient_id", "visit", "hba1c_value", "outcome"], *numbered[1:]]
    assert not read(tmp_path, visits).warnings
    concepts = table({3000000 + 977 * test: 5 * test + 1 for test in range(45)})
    for rows in (numbered, concepts):
        with stops("'value'", "pivot"):
            read(tmp_path, [["patient_id", "concept_id", "value", "outcome"], *rows[1:]])
    assert not read(tmp_path, table({"baseline": 140, "month six": 130})).warnings


@pytest.mark.parametrize(
    ("name", "power"),
    [("OS_MONTHS", 1), ("Survival_in_days", 1), ("futime", 1), ("time", 2), ("Dauer", 3), ("v", 6)],
)
def test_follow_up_time_is_left_out(tmp_path, name, power):
    rows = drawn(
        lambda random, n: (300 * random.random(n) ** np.where(np.arange(n) % 3, 1, power)).round(),
        name,
    )
    assert "follow-up" in read(tmp_path, rows).left_out[name]


def test_strong_predictors_of_breast_cancer_do_not_pass_for_follow_up():
    assert not frame_cohort(load_breast_cancer(as_frame=True).frame, ReadOptions("target")).warnings


@pytest.mark.slow
def test_the_catheter_table_stops_for_its_dates_and_for_nothing_once_they_are_dropped(real_table):

    dates = ("sadmdte", "dschdte", "dthdte", "lstctdte")
    path, drop = real_table("rhc.csv"), (*dates, "death", "survial_d30")
    with stops("dates", "--drop sadmdte"):
        read_cohort(path, ReadOptions("death_d30", "ptid"))
    assert not read_cohort(path, ReadOptions("death_d30", "ptid", drop=drop)).warnings


def test_a_new_value_far_outside_the_data_is_named(tmp_path):
    cohort = read(tmp_path, ROWS).cohort
    known = cohort.schema, np.nanmean(cohort.features, axis=0), np.nanstd(cohort.features, axis=0)
    assert not outlier_findings(cohort.features, *known)
    typo = read(tmp_path, changed(ROWS, "age", lambda cell: "430", only=2), cohort.schema).cohort
    [finding] = outlier_findings(typo.features, *known)
    assert (finding.kind, "'age'" in finding.text, "row 2" in finding.text) == (
        "remark",
        True,
        True,
    )
    [finding] = outlier_findings(typo.features[1:2], *known)
    assert finding.kind == "stop"


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("first", ["k{}", "{}"])
def test_a_name_missing_from_the_header_does_not_shift_the_columns(tmp_path, separator, first):
    rows = [
        [first.format(1000 + at), f"1961-09-{at % 28 + 1:02d}", "7", *row[1:]]
        for at, row in enumerate(ROWS[1:])
    ]
    for quoting in (csv.QUOTE_MINIMAL, csv.QUOTE_ALL):
        with pytest.raises(InputError, match="name that the header lacks"):
            read(
                tmp_path,
                text([[HEADER[0], "born", *HEADER[1:]], *rows], separator, quoting=quoting),
            )


def test_rows_in_two_encodings_are_warned_of(tmp_path):
    mixed = read(tmp_path, text(ROWS[:71]).encode() + text(ROWS[71:]).encode("cp1252"))
    assert warned(mixed, "Windows-1252", "save all its rows as UTF-8")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize(
    "place", ["Žužemberk", "Þórshöfn", "L’Haÿ-les-Roses", "SÃO JOÃO", "Œuf-en-Ternois", "„Weiß“"]
)
def test_one_odd_place_name_is_read_as_written(tmp_path, place, encoding):
    rows = with_column(narrow(30), "town", lambda n: place if n == 1 else "Bern")
    assert place in read(tmp_path, text(rows).encode(encoding), site="town").cohort.sites
