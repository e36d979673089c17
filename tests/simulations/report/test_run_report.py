"""The report of `simulations.run`: what it holds, what it never holds, and how a browser lays it out."""

import contextlib
import csv
import html
import io
import json
import os
import re
import shlex
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from pateraser_fl.learning.model import Model
from simulations.experiment.column_effects import feature_weights
from simulations.report.reproduce import reproducing_call, reproducing_command
from simulations.run import main
from tests.cohorts import small_cohort, with_follow_up
from tests.folders import write_csv

pytestmark = pytest.mark.xdist_group("run-report")

SITES = ["<script>x</script>", "=SUM(1+1)", r"$\oops$ [bold]", "北京 " + "long" * 30]
COLUMNS = ["_a$x^$", "<img src=x>", "noise", "smoker"]
RARE_VALUE = "987.654"
SCENARIO = f"""
title = "<b>Plan</b>"
checkpoints = 5
policy = {{ batch_days = 3 }}
event = [
    {{ kind = "erase", day = 1, ids = ["patient-0001", "patient-0002"] }},
    {{ kind = "erase", day = 2, where = "noise = {RARE_VALUE}" }},
    {{ kind = "erase", day = 0, until = 60, count = 12 }},
    {{ kind = "offline", day = 5, until = 50, site = '{SITES[2]}' }},
    {{ kind = "withdraw", day = 70, site = '{SITES[0]}' }},
]
"""


def run_into(folder, *flags):
    """The folder, with the terminal's text in `printed.txt`."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main([*map(str, flags), "--out", str(folder)]) == 0
    (folder / "printed.txt").write_text(printed.getvalue(), encoding="utf-8")
    return folder


def text_of(folder, name="report.html"):
    return (folder / name).read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    cohort, path = small_cohort(400, SITES), tmp_path_factory.mktemp("data") / "rows.csv"
    cohort.features[9, 2] = float(RARE_VALUE)
    table = pd.DataFrame(cohort.features, columns=COLUMNS)
    table.assign(
        id=cohort.ids, site=cohort.sites, y=np.array(["<i>no", "@yes"])[cohort.labels]
    ).to_csv(path, index=False)
    return ["--data", path, "--label", "y", "--id", "id", "--site", "site"]


@pytest.fixture(scope="module")
def played(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("played")
    (folder / "plan.toml").write_text(SCENARIO, encoding="utf-8")
    return run_into(folder, *data, "--scenario", folder / "plan.toml")


@pytest.fixture(scope="module")
def plain(data, tmp_path_factory):
    return run_into(
        tmp_path_factory.mktemp("plain") / "patient-0003",
        *data,
        "--erase",
        "patient-0003,patient-0004",
    )


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    flags = "--cohort sites=30 --cohort patients=1500 --erase-random 2 --batch 2"
    return run_into(tmp_path_factory.mktemp("crowded"), *flags.split())


@pytest.mark.parametrize("which", ["played", "plain"])
def test_the_verdict_comes_first_and_the_sections_follow_in_order(which, request):
    page = text_of(request.getfixturevalue(which))
    parts = [
        "bit for bit",
        "<h2>The sites",
        "<h2>What happened",
        "<h2>Scores",
        "<h2>Cost of erasure",
    ]
    places = [page.index(part) for part in (*parts, "<h2>What the metric weighs", "<h2>Reproduce")]
    assert places == sorted(places)


@pytest.mark.parametrize("which", ["played", "plain"])
def test_no_output_names_a_patient_and_the_page_quotes_no_row(which, request):
    folder = request.getfixturevalue(which)
    for name in (
        "report.html",
        "tables.md",
        "tables.tex",
        "results.json",
        "rounds.csv",
        "site-scores.csv",
        "settings.toml",
        "printed.txt",
    ):
        assert "patient-0" not in text_of(folder, name).replace(str(folder), "")
    assert RARE_VALUE not in re.sub("<svg.*?</svg>", "", text_of(folder), flags=re.DOTALL)


def test_the_page_shows_the_figures_of_the_json(played):
    results, page = json.loads(text_of(played, "results.json")), text_of(played)
    assert f"<td>{100 * results['metrics']['auroc']:.2f}</td>" in page
    assert results["model_sha256"] in page
    late = sum(one["completed"] - one["filed"] > 30 for one in results["scenario"]["requests"])
    assert late > 0
    assert f"{late} missed the 30-day deadline" in page
    assert 'class="verdict warn"' in page


def test_the_command_on_the_page_gives_the_same_model(plain, tmp_path, monkeypatch, capsys):
    command = html.unescape(re.search("<pre><code>(python .*?)</code>", text_of(plain))[1])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "erased-ids.txt").write_text("patient-0003\npatient-0004\n")
    words = shlex.split(command)
    assert (words[:3], words[-2:]) == (["python", "-m", "simulations.run"], ["--out", "rerun"])
    assert main([*words[3:-2], "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["model_sha256"] in text_of(plain)


def test_every_way_to_name_a_patient_is_left_out_of_the_command():
    flags = [
        "--erase=P1",
        "--seed",
        "2",
        "--erase",
        "P2",
        "--erase-file",
        "P3.txt",
        "--erase-random",
        "4",
    ]
    assert (
        reproducing_command("run", flags)
        == "run --erase-file erased-ids.txt --seed 2 --erase-random 4"
    )


def test_the_condition_that_erased_patients_met_is_left_out_of_the_command_and_the_call():
    flags = ["--erase-where", "age = 93", "--erase-where=sex = F", "--seed", "2"]
    assert reproducing_command("run", flags) == "run --erase-where CONDITION --seed 2"
    call = reproducing_call("compare", {"erase_where": "age = 93"})
    assert call == "simulations.experiment.compare(erase_where='CONDITION')"


def test_no_output_quotes_the_condition_of_erase_where(data, tmp_path):
    run_into(tmp_path, *data, "--erase-where", "noise > 12.345")
    assert "erasure requests" in text_of(tmp_path, "printed.txt")
    for name in ("report.html", "tables.md", "results.json", "printed.txt"):
        assert "&gt; 12.345" not in text_of(tmp_path, name) and "> 12.345" not in text_of(
            tmp_path, name
        )


def test_users_names_stay_text(played):
    page = text_of(played)
    assert not re.search("<script|<img|<b>|<i>", page)
    drawn = {html.unescape(text).strip() for text in re.findall("<text[^>]*>(.*?)</text>", page)}
    assert {*COLUMNS, SITES[1], SITES[2]} <= drawn
    assert SITES[2] in text_of(played, "printed.txt")
    tables = text_of(played, "site-scores.csv") + text_of(played, "rounds.csv")
    cells = {cell for row in csv.reader(io.StringIO(tables)) for cell in row}
    assert {"'=SUM(1+1)", "'@yes"} <= cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_the_page_refers_to_nothing_outside_itself(played):
    targets = re.findall(r'(?:href|src)="([^"]*)"|url\(([^)]*)\)', text_of(played))
    assert targets
    assert all("".join(target).startswith(("#", "data:")) for target in targets)


def test_many_sites_are_summed_up_by_size_and_all_detail_is_folded(crowded):
    page = text_of(crowded)
    assert "site-30<" in page and "25 to 49" in page
    first_screen = page[: page.index('<details class="section">')]
    assert first_screen.count('class="answer ') == 4 and "<table" not in first_screen


@pytest.mark.slow
def test_selective_withdrawal_heads_the_page_the_terminal_and_the_problems(tmp_path):
    flags = [
        "--scenario",
        "selective-withdrawal",
        "--cohort",
        "patients=600",
        "--cohort",
        "sites=1",
    ]
    results = json.loads(text_of(run_into(tmp_path, *flags), "results.json"))
    problem = results["problems"][0]
    (shift,) = results["harm"]["overall"]
    assert results["equals_retrain"] and "too low" in problem
    for key in ("observed", "expected_before", "expected_after"):
        assert f" {shift[key]:g} " in problem
    page = text_of(tmp_path)
    assert text_of(tmp_path, "printed.txt").startswith(problem)
    assert f'class="headline">{problem}' in page and "verdict good" not in page
    assert page.count("Wave of erasures</text>") == 4  # two plots, each wide and narrow


def test_patients_who_would_no_longer_get_a_risk_are_a_problem(data, capsys):
    assert main([*map(str, data), "--erase-where", "smoker = 1", "--json"]) == 0
    results = json.loads(capsys.readouterr().out)
    assert f"nobody like {results['harm']['unlike']} of the" in " ".join(results["problems"])


def test_erasures_whose_harm_is_unchecked_are_not_green(tmp_path):
    flags = ["--cohort", "patients=300", "--erase-random", 1, "--test-share", 0]
    page = text_of(run_into(tmp_path, *flags))
    assert "bit for bit" in page and "verdict plain" in page
    assert "Whom did they harm? <span>Unchecked." in page


def test_a_sites_outcome_is_a_share_of_its_patients(tmp_path, capsys):
    cohort = small_cohort(200, ["only"])
    cohort.ids[cohort.labels == 1] = np.resize(
        cohort.ids[cohort.labels == 1][:25], cohort.labels.sum()
    )
    write_csv(tmp_path / "rows.csv", cohort)
    flags = ["--label", "outcome", "--id", "id", "--site", "site", "--test-share", "0"]
    assert main(["--data", str(tmp_path / "rows.csv"), *flags]) == 0
    patients = 25 + (cohort.labels == 0).sum()
    assert re.search(rf"only +{patients} +{25 / patients:.0%}", capsys.readouterr().out)


@pytest.mark.slow
def test_a_scenario_keeps_times_and_carried_columns_and_speaks_of_concordance(tmp_path):
    write_csv(tmp_path / "rows.csv", with_follow_up(small_cohort(600, ["a", "b", "c"])))
    (tmp_path / "plan.toml").write_text("""
        checkpoints = 2
        policy = { batch_days = 1 }
        event = [
            { kind = "new-patients", day = 1, count = 30 },
            { kind = "join", day = 2, site = "c" },
            { kind = "bad-data", day = 3, found = 4, site = "a", count = 20, fault = "flipped-labels" },
            { kind = "erase", day = 5, where = "treatment = drug and years < 2" },
        ]
    """)
    flags = "--label outcome --id id --site site --time years --carry treatment,ward --horizon 3"
    run_into(
        tmp_path,
        "--data",
        tmp_path / "rows.csv",
        "--scenario",
        tmp_path / "plan.toml",
        *flags.split(),
    )
    results = json.loads(text_of(tmp_path, "results.json"))
    assert results["equals_retrain"] and results["metrics"]["concordance"] > 0.6
    assert results["harm"]["differences"]["treatment is drug"]["left"] == 1
    page = text_of(tmp_path)
    assert "observed by years = 3" in page and "concordance" in page
    assert not re.search("AUROC|Recall", page)
    assert "auroc" not in text_of(tmp_path, "results.json") + text_of(tmp_path, "site-scores.csv")


def test_a_run_that_erases_everyone_still_gets_its_page(tmp_path):
    (tmp_path / "model.npz").write_text("an earlier run's")
    (tmp_path / "all.toml").write_text("event = [{ kind = 'withdraw', day = 1, site_rank = 1 }]")
    run_into(
        tmp_path, "--scenario", tmp_path / "all.toml", "--cohort", "sizes=80", "--cohort", "sites=1"
    )
    assert "the model is gone" in text_of(tmp_path)
    assert not (tmp_path / "model.npz").exists()


def test_a_weight_is_how_far_one_deviation_moves_a_patient():
    model = Model(np.array([[0.0, 1, 0], [0, 0, 0], [7, 0, 0]]), np.zeros(3), np.array([2.0, 0, 5]))
    assert list(feature_weights(model, ["a", "ignored", "c"]).items()) == [
        ("c", pytest.approx(1.4)),
        ("a", pytest.approx(0.2)),
    ]


MEASURE = """
const measure = frame => {
  const page = frame.contentDocument, all = query => [...page.querySelectorAll(query)];
  const box = element => element.getBoundingClientRect();
  all("details.section, .section details").forEach(one => one.open = true);
  const plots = all("svg").filter(one => box(one).width > 0);
  const texts = plots.flatMap(plot => [...plot.querySelectorAll("text")].map(text => [box(text), box(plot)]));
  return {
    sideways: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    answers_end: box(page.querySelector(".answers")).bottom,
    verdict_top: box(page.querySelector(".headline")).top,
    figures: all("figure").length,
    plots: plots.length,
    smallest_type: Math.min(...plots.map(plot => 9 * box(plot).width / plot.viewBox.baseVal.width)),
    cut_off: texts.filter(([text, plot]) => text.left < plot.left - 2 || text.right > plot.right + 2).length,
    injected: all("script, img, b, i").length,
    fetched: frame.contentWindow.performance.getEntriesByType("resource").length,
  };
};
const iframes = () => [...document.querySelectorAll("iframe")];
onload = () => document.body.textContent = JSON.stringify(iframes().map(measure));
"""


def measured_in_chromium(pages, folder):
    """Lay out each (page, width) in a frame of its own, and measure it."""
    browser = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if browser is None:
        pytest.skip("needs Chromium")
    frames = "".join(
        f'<iframe width="{width}" height="800" srcdoc="{html.escape(page)}"></iframe>'
        for page, width in pages
    )
    (folder / "frames.html").write_text(
        f'<meta charset="utf-8"><script>{MEASURE}</script><body>{frames}', encoding="utf-8"
    )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += [
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={folder / 'profile'}",
    ]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it
    command = [browser, *flags, "--dump-dom", (folder / "frames.html").as_uri()]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=True)
    return json.loads(re.search("<body>(.*)</body>", done.stdout, re.DOTALL)[1])


@pytest.mark.slow
def test_a_browser_shows_it_whole_on_a_desktop_and_on_a_phone(played, crowded, tmp_path):
    pages = [(text_of(folder), width) for folder in (played, crowded) for width in (1280, 375)]
    unfit = re.sub(r"@media \(max-width: \d+px\)", "@media (max-width: 1px)", pages[0][0]).replace(
        "overflow: auto", ""
    )
    *layouts, control = measured_in_chromium([*pages, (unfit, 375)], tmp_path)
    for layout in layouts:
        assert [layout[key] for key in ("sideways", "cut_off", "injected", "fetched")] == [
            0,
            0,
            0,
            0,
        ]
        assert layout["plots"] == layout["figures"] >= 3
        assert layout["smallest_type"] >= 9
        assert layout["verdict_top"] < 300
    assert all(layout["answers_end"] <= 800 for layout in layouts[::2])
    assert control["sideways"] > 0
    assert control["smallest_type"] < 9


@pytest.mark.parametrize(
    ("method", "verdict"), [("Bent", "bit for bit"), ("Stubborn", "differs from")]
)
def test_a_model_with_an_encoder_gets_a_page_without_feature_weights(method, verdict, tmp_path):
    flags = [
        "--cohort",
        "patients=300",
        "--method",
        f"tests.encoders:{method}",
        "--erase-random",
        2,
    ]
    page = text_of(run_into(tmp_path, *flags))
    assert verdict in page and "no single weight" in page and "The heaviest features" not in page


def test_curves_with_a_planted_column_get_a_page(data, tmp_path):
    run_into(tmp_path, *data, "--method", "curves", "--plant", "canary", "--erase-random", 1)
    assert "The measurements that move the risk most" in text_of(tmp_path)
