"""A time to event and carried columns, from a table to a cohort and through the estimators."""

import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV

from pateraser_fl import (
    InputError,
    PatEraser,
    PatEraserClassifier,
    ReadOptions,
    Schema,
    Settings,
    StopError,
    frame_cohort,
    read_cohort,
)
from pateraser_fl.data.reading import encode_rows
from pateraser_fl.settings_file import settings_toml
from simulations.run import main as run
from tests.cohorts import digest, trained
from tests.data.clinic import save, stops, warned
from tests.data.test_sites_and_schema import edited


def followed(n=200):
    """Patients of whom most die, sooner with age."""
    random = np.random.default_rng(0)
    age = random.normal(60, 10, n).round()
    death = random.exponential(400 * np.exp((60 - age) / 12))
    end = random.uniform(500, 1500, n)
    columns = {"id": np.arange(n) + 1, "age": age, "bmi": random.normal(26, 4, n).round(1)}
    return pd.DataFrame(columns | {"T": np.minimum(death, end).round(), "E": (death < end) * 1})


TABLE = followed()
EVENTS = TABLE["E"].to_numpy()
ROLES = {"label": "E", "time": "T", "id": "id"}


def read(table=TABLE, schema=None, **options):
    return frame_cohort(table, ReadOptions(**(options if schema else ROLES | options)), schema)


def coded(censored, event):
    return TABLE.assign(E=np.where(EVENTS, event, censored))


def with_times(*times):
    return TABLE.assign(T=[*times, *TABLE["T"][len(times) :]])


@pytest.mark.parametrize(
    "codes",
    [
        (0, 1),
        (1, 2),
        (False, True),
        ("no", "yes"),
        ("alive", "dead"),
        ("censored", "not censored"),
        ("Censored", "transplant"),
        ("0:LIVING", "1:DECEASED"),
        ("survivor", "non-survivor"),
        ("DiseaseFree", "Recurred/Progressed"),
    ],
    ids=str,
)
def test_the_event_is_the_second_class_although_it_is_the_commoner(codes):
    cohort = read(coded(*codes)).cohort
    assert EVENTS.mean() > 0.6
    assert cohort.schema.classes == tuple(map(str, codes))
    assert cohort.schema.events == (1,)
    assert cohort.labels.tolist() == EVENTS.tolist()
    assert cohort.times.tolist() == TABLE["T"].tolist()
    assert cohort.schema.feature_names == ("age", "bmi")


def test_without_a_time_the_dead_are_the_event_also_in_the_majority():
    assert read(coded("alive", "dead"), time=None).cohort.schema.event == "dead"


def first_answer(table, **options):
    with pytest.raises(StopError) as caught:
        read(table, **options)
    [finding] = caught.value.stops
    return {finding.answers[0].option: finding.answers[0].value}


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("cens", (0, 1)),
        ("survival_status", (0, 1)),
        ("CNSR", (1, 0)),
        ("Survived", ("yes", "no")),
        ("E", ("0:ALIVE OR DEAD TUMOR FREE", "1:DEAD WITH TUMOR")),
    ],
)
def test_a_custom_that_the_times_bear_out_settles_the_event(name, codes):
    cohort = read(coded(*codes).rename(columns={"E": name}), label=name).cohort
    assert cohort.labels.tolist() == EVENTS.tolist()


@pytest.mark.parametrize(
    ("name", "codes"),
    [("cens", (1, 0)), ("censored", (0, 1)), ("E", (2, 1)), ("E", ("a", "b")), ("E", ("b", "a"))],
)
def test_an_unclear_event_stops_and_the_first_answer_is_right(name, codes):
    table = coded(*codes).rename(columns={"E": name})
    answer = first_answer(table, label=name)
    assert read(table, label=name, **answer).cohort.labels.tolist() == EVENTS.tolist()


def test_a_custom_alone_does_not_settle_the_event():
    table = TABLE.assign(T=TABLE["T"][::-1].to_numpy()).rename(columns={"E": "cens"})
    assert first_answer(table, label="cens") == {"positive": ("1",)}


@pytest.mark.parametrize("codes", [(0, 1, 2), ("C", "CL", "D")])
def test_competing_events_are_censored_once_the_event_is_named(codes):
    table = TABLE.assign(E=np.take(codes, EVENTS * (1 + (TABLE["id"] % 4 > 0))))
    cohort = read(table, **first_answer(table)).cohort
    assert cohort.labels.tolist() == (table["E"] == codes[2]).tolist()


def test_few_censored_patients_and_a_late_end_of_study_are_no_doubt():
    few = TABLE.assign(E=np.where(TABLE["id"] > 5, "dead", "censored"))
    visits = TABLE.assign(T=np.where(EVENTS, np.resize([4, 8, 12, 24], 200), 96))
    assert not read(few).findings + read(visits).findings
    with stops("--missing T=999"):
        read(visits.replace({"T": {96: 999}}))


def test_nobody_need_be_censored_but_a_blank_may_mean_it():
    first = read(TABLE.assign(E=1)).cohort
    assert first.labels.all()
    assert trained(first).model.matrix.shape == (2, 2)
    assert read(TABLE, first.schema).cohort.labels.tolist() == EVENTS.tolist()
    with stops("no row is censored"):
        read(coded("", "Y"))


def test_times_are_read_as_people_write_them(tmp_path):
    table = with_times("0", "1.204,5", "-0,0", "12,25").astype({"T": str})
    table["T"] = table["T"].str.removesuffix(".0")
    path = save(tmp_path / "a.csv", table.to_csv(sep=";", index=False))
    times = read_cohort(path, ReadOptions(**ROLES, missing="0")).cohort.times
    assert times[:4].tobytes() == np.array([0, 1204.5, 0, 12.25]).tobytes()
    durations = TABLE.assign(T=pd.to_timedelta(TABLE["T"], "D"))
    assert read(durations).cohort.times.tolist() == TABLE["T"].tolist()


@pytest.mark.parametrize(
    ("time", "marker"), [(-3, "T=-3"), ("lost", "T=lost"), (np.inf, "T=NA"), (np.nan, "T=NA")]
)
def test_a_row_without_a_usable_time_goes_only_when_asked_and_is_counted(time, marker):
    with stops("row 1", f"--missing {marker}"):
        read(with_times(time))
    reading = read(with_times(time), missing=marker)
    assert reading.cohort.ids[0] == "2"
    assert reading.cohort.times.tolist() == TABLE["T"][1:].tolist()
    assert warned(reading, "1 of 200 rows", "left out")


def test_dates_are_no_times():
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(TABLE["T"], "D")
    for times in (dates, dates.astype(str), TABLE["T"] + 43_831):
        with stops("looks like dates"):
            read(TABLE.assign(T=times))


@pytest.mark.parametrize(
    "repeat",
    [
        TABLE["T"] / 30.4,
        (TABLE["T"] / 365).round(),
        np.where((TABLE["T"] < 90) & (EVENTS == 1), "early", "late"),
        np.where(EVENTS, TABLE["T"] * TABLE["id"] / 200, TABLE["T"]),
    ],
    ids=["months", "whole years", "death within 90 days", "an earlier endpoint"],
)
def test_a_column_that_repeats_the_time_is_left_out(repeat):
    assert read(TABLE.assign(v=repeat)).left_out == {"v": "nearly gives the time away"}


RELAPSED = TABLE["id"] % 3 == 0
RELAPSE = np.where(RELAPSED, TABLE["T"] * (TABLE["id"] % 7 + 1) // 10, TABLE["T"])


@pytest.mark.parametrize(
    "later",
    [
        {"t2": RELAPSE, "d2": RELAPSED},
        {"relapse months": RELAPSE / 30},
        {"wait": np.where(RELAPSED, RELAPSE, np.nan), "transplant": RELAPSED},
        {"los": np.minimum(TABLE["id"], TABLE["T"]), "left": TABLE["T"] > TABLE["id"] / 0.98},
        {"RFS_STATUS": RELAPSED, "Patient's Vital Status": RELAPSED, "hospdead": RELAPSED},
    ],
    ids=lambda later: next(iter(later)),
)
def test_other_endpoints_and_their_times_are_left_out(later):
    table = TABLE.assign(**later)
    assert read(table).left_out.keys() == later.keys()
    with pytest.warns(UserWarning, match="is left out"):
        metric = PatEraser(1).fit(table.drop(columns=["id", "E"]), EVENTS, time="T")
    assert metric.schema_.feature_names == ("age", "bmi")


@pytest.mark.parametrize("time", ["T", None])
def test_what_is_known_at_the_start_stays_whatever_its_name_recalls(time):
    weak = TABLE["id"] % 40 + 12 * (1 - EVENTS)
    table = TABLE.assign(year=weak + 1950, diagtime=TABLE["id"] % 60, T4=TABLE["id"] % 50 / 9)
    table = table.assign(deceased_donor=RELAPSED, prior_relapse=RELAPSED, ER_status=RELAPSED)
    assert read(table, time=time).left_out.keys() <= {"T"}


def test_beside_a_time_a_strong_score_from_zero_is_no_follow_up():
    assert not read(TABLE.assign(fitness=TABLE["id"] % 40 + 14 * (1 - EVENTS))).left_out


def test_follow_up_that_starts_late_stops():
    table = TABLE.assign(T=TABLE["T"] + 1, tstart=np.where(RELAPSED, RELAPSE, 0))
    assert first_answer(table) == {"drop": ("tstart",)}


def test_the_year_of_entry_stays_although_it_fixes_the_time_of_censoring():
    entry = np.where(EVENTS, 2016 + TABLE["id"] % 40 / 10, (2021 - TABLE["T"] / 365).round(1))
    assert not read(TABLE.assign(entry=entry)).left_out


@pytest.mark.parametrize("name", ["T", "time", "duration", "days"])
def test_follow_up_that_does_not_part_the_classes_is_no_feature_either(name):
    table = TABLE.assign(T=TABLE["T"][::-1].to_numpy()).rename(columns={"T": name})
    assert "--time" in read(table, time=None).left_out[name]


@pytest.mark.parametrize(("name", "positive"), [("T", ()), ("v", ()), ("T", ">365")])
def test_a_time_as_the_label_points_to_the_flag_and_is_not_cut(name, positive):
    with pytest.raises(InputError, match="--time") as caught:
        read(TABLE.rename(columns={"T": name}), label=name, time=None, positive=positive)
    assert "positive" not in str(caught.value)


def test_a_sites_rules_reach_the_time_and_the_carried_columns():
    table = TABLE.assign(arm=np.where(TABLE["id"] % 2, "drug", "none"))
    first = read(table, carry="arm").cohort
    in_years = table.assign(T=table["T"] / 256, arm=TABLE["id"] % 2)
    with stops("another unit", "--as-is T"):
        read(in_years, first.schema)
    rules = """
    rename = { years = "t", Gruppe = "arm" }
    units.t.times = 256
    recode.arm = { 1 = "drug", 0 = "none" }
    """
    foreign = in_years.rename(columns={"T": "years", "arm": "Gruppe"})
    later = read(foreign, edited(first.schema, rules), site_name="south").cohort
    assert later.times.tolist() == first.times.tolist()
    assert later.carried.tolist() == first.carried.tolist()


def test_a_delivery_needs_the_time_and_the_carried_columns_and_a_query_neither():
    first = read(carry="bmi").cohort
    with pytest.raises(InputError, match="no time column 'T'"):
        read(TABLE.drop(columns="T"), first.schema)
    with stops("no column 'bmi'", "--as-is bmi=absent"):
        read(TABLE.drop(columns="bmi"), first.schema)
    assert encode_rows(TABLE[["age"]], first.schema).features.tolist() == first.features.tolist()


def test_carried_values_are_alike_in_every_format_and_stay_out_of_model_and_settings(tmp_path):
    table = TABLE.assign(
        arm=np.resize([" Zorvex  A", "placebo", None, "NA"], 200),
        dose=np.resize([1, 2.5, np.nan, 1000], 200),
        seen=np.resize([True, False], 200),
    )
    book = io.BytesIO()
    table.to_excel(book, index=False)
    forms = [
        table.to_csv(),
        table.to_csv(sep=";", decimal=","),
        book.getvalue(),
        table.to_parquet(),
    ]
    carry = ("arm", "dose", "seen")
    cohort = read(table, carry=carry).cohort
    assert cohort.carried[:4].tolist() == [
        ["Zorvex A", "1", "1"],
        ["placebo", "2.5", "0"],
        ["", "", "1"],
        ["", "1000", "0"],
    ]
    for form in forms:
        other = read_cohort(save(tmp_path / "a", form), ReadOptions(**ROLES, carry=carry)).cohort
        assert other.carried.tolist() == cohort.carried.tolist()
    assert "Zorvex" not in settings_toml(Settings(cohort.schema))
    dropped = read(table, drop=carry).cohort
    assert (
        digest(trained(cohort)) == digest(trained(dropped)) != digest(trained(read(table).cohort))
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"carry": "E"}, "both --label and --carry"),
        ({"carry": "ID"}, "both --id and --carry"),
        ({"carry": "T"}, "both --time and --carry"),
        ({"carry": "age", "features": "age"}, "both --carry and --features"),
        ({"carry": "bim"}, "--carry.*did you mean 'bmi'"),
        ({"time": "E"}, "both --label and --time"),
    ],
)
def test_a_column_has_one_role(options, message):
    with pytest.raises(InputError, match=message):
        read(**options)


@pytest.mark.parametrize(
    ("edit", "key"),
    [
        ({"time": "age"}, "time"),
        ({"event": "0"}, "time"),
        ({"classes": ["0", "1", "2"]}, "time"),
        ({"baseline": [[1, 0.1]] * 5}, "baseline"),
        ({"baseline": [[at + 1, 1 / (at + 1)] for at in range(6)]}, "baseline"),
        ({"carried": ["bmi"]}, "carried"),
        ({"shape": [1, 2, 2]}, "shape"),
    ],
    ids=str,
)
def test_a_wrong_edit_is_refused_by_its_key(edit, key):
    with pytest.raises(InputError, match=f"'schema.{key}'"):
        Schema.from_dict(read().cohort.schema.to_dict() | edit)


def test_the_summary_names_the_time_the_events_and_the_carried_columns(tmp_path, capsys):
    path = save(tmp_path / "a.csv", TABLE.to_csv(index=False))
    flags = f"--data {path} --label E --time T --id id --carry bmi --test-share 0".split()
    assert run([*flags, "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)["understood"]
    assert (facts["time"], facts["carried"], facts["event"]) == ("T", ["bmi"], "1")
    assert run(flags) == 0
    assert f"Time T: {EVENTS.sum()} events" in capsys.readouterr().out


def test_the_estimator_takes_times_and_carried_columns_by_name_or_as_values():
    table = TABLE.assign(arm=np.resize(["drug", "none"], 200))
    X, y, ids = table.drop(columns=["id", "E"]), coded("alive", "dead")["E"], table["id"]
    expected = digest(trained(read(table, carry="arm").cohort))
    for metric in (
        PatEraser(2).fit(X, y, ids, time="T", carry="arm"),
        PatEraser(2).fit(X, y, ids, time=X["T"].to_numpy(), carry=X[["arm"]]),
        PatEraser(2).fit(X, y, ids, time="T", carry=X["arm"]),
        PatEraser(2, options=ReadOptions(time="T", carry="arm")).fit(X, y, ids),
    ):
        assert metric.model_.sha256 == expected
        assert metric.transform(X).tolist() == metric.transform(X[["age", "bmi"]]).tolist()
    rows, times = X[["age", "bmi"]].to_numpy(), X["T"].to_numpy()
    metric = PatEraser(2).fit(rows, EVENTS, ids, time=times)
    assert metric.model_.sha256 == expected
    assert metric.score(rows, EVENTS, times) > 0.65 > metric.score(rows, EVENTS, times[::-1])
    fresh = PatEraser(2, schema=metric.schema_).fit(rows[1:], EVENTS[1:], ids[1:], time=times[1:])
    assert metric.erase(1).model_sha256 == fresh.model_.sha256 != expected
    with pytest.raises(InputError, match="time="):
        metric.score(rows, EVENTS)
    with pytest.raises(InputError, match="time="):
        metric.fit(rows, np.rec.fromarrays([EVENTS, times]))


def test_a_search_scores_times_that_are_a_column():
    search = GridSearchCV(PatEraserClassifier(), {"n_shards": [1]}, cv=2, error_score="raise")
    assert search.fit(TABLE[["age", "T"]], EVENTS, time="T").best_score_ > 0.65


def test_erasing_from_the_manuals_wide_table_equals_rebuilding_it(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "data.md").read_text("utf-8")
    recipe = re.search(r"(?s)## Long tables.*?```python\n(.*?)```", page)[1]
    random = np.random.default_rng(0)
    start = pd.Timestamp("2024-01-01")

    def records(codes):
        return pd.DataFrame(
            {
                "id": np.r_[[7] * 20, random.integers(1, 190, 880)],
                "code": random.choice(codes, 900),
                "date": start + pd.to_timedelta(random.integers(-500, 100, 900), "D"),
                "value": random.normal(8, 2, 900).round(1),
            }
        )

    tables = {
        "patients": TABLE.assign(start=start),
        "diagnoses": records(["E11.9", "I50.1", "N18", "J45"]),
        "labs": records(["creatinine", "hba1c", "sodium"]),
    }

    def built(without, source=recipe):
        for name, table in tables.items():
            table[table["id"] != without].to_csv(f"{name}.csv", index=False)
        exec(source, {})
        return pd.read_csv("cohort.csv").drop(columns="start")

    def fitted(table, **params):
        return PatEraser(2, **params).fit(
            table.drop(columns=["id", "E"]), table["E"], table["id"], time="T"
        )

    def erasing_equals_rebuilding(source):
        metric = fitted(built(None, source))
        rebuilt = fitted(built(7, source), schema=metric.schema_, mask_levels=metric.mask_levels_)
        return metric.erase(7).model_sha256 == rebuilt.model_.sha256

    monkeypatch.chdir(tmp_path)
    table = built(None)
    assert table["id"].tolist() == TABLE["id"].tolist()
    assert table["hba1c"][190:].isna().all() and not table["E11"][190:].any()
    assert table["E11"].any() and table["hba1c"].notna().any()
    assert erasing_equals_rebuilding(recipe)
    with_means = recipe.replace("columns=TESTS)", "columns=TESTS).fillna(latest.mean())")
    assert not erasing_equals_rebuilding(with_means)
