"""The manual's links lead somewhere, its examples run, and its reference is complete."""

import argparse
import importlib
import pkgutil
import re
import shlex
from dataclasses import fields
from pathlib import Path

import pytest

import pateraser_fl
import simulations

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = ["pateraser_fl.cli.main"] + [
    f"simulations.{module.name}"
    for module in pkgutil.iter_modules(simulations.__path__)
    if not module.ispkg
    and "__main__" in (ROOT / "simulations" / f"{module.name}.py").read_text("utf-8")
]


def text(name):
    return (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8")


def blocks(name, languages="python"):
    return re.findall(rf"^```({languages})\n(.*?)^```", text(name), re.DOTALL | re.MULTILINE)


def code_words(markdown):
    """The names and flags that stand between backticks."""
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", markdown))))


def anchors(page):
    titles = re.findall(r"^#+ (.+)$", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def parser_of(command, monkeypatch):
    """The parser that a command builds, caught when it is about to parse."""

    def stop(parser, *_):
        raise SystemExit(parser)

    monkeypatch.setattr(argparse.ArgumentParser, "parse_known_args", stop)
    with pytest.raises(SystemExit) as stopped:
        importlib.import_module(command).main([])
    return stopped.value.code


def flags_and_subcommands(parser):
    for action in parser._actions:
        yield from action.option_strings
        if isinstance(action, argparse._SubParsersAction):
            for name, subparser in action.choices.items():
                yield name
                yield from flags_and_subcommands(subparser)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_finds_its_file_and_heading(page):
    for file, heading in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")
    ):
        target = page.parent / file if file else page
        assert target.is_file(), file
        assert not heading or heading in anchors(target), f"{file}#{heading}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [
        page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()})" not in readme
    ] == []


@pytest.mark.parametrize("command", COMMANDS)
def test_the_reference_has_every_flag(command, monkeypatch):
    parser, reference = parser_of(command, monkeypatch), text("reference/flags")
    assert f"`{parser.prog.split()[-1]}`" in reference
    assert set(flags_and_subcommands(parser)) - code_words(reference) == {"-h"}


@pytest.mark.parametrize("method", ["Exact", "Curves", "Paper", "Private"])
def test_the_reference_has_every_setting(method):
    settings = {field.name for field in fields(getattr(pateraser_fl, method))}
    assert settings - code_words(text("reference/flags")) == set()


@pytest.mark.parametrize("package", ["pateraser_fl", "simulations.experiment"])
def test_the_reference_has_every_exported_name(package):
    assert (
        set(importlib.import_module(package).__all__) - code_words(text("reference/python"))
        == set()
    )


def test_the_tutorial_does_what_it_says(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    names, printed = {}, {}
    for language, block in blocks("tutorial", "python|sh"):
        if language == "python":
            exec(block, names)
            continue
        for words in map(shlex.split, block.splitlines()):
            if words[0] == "pateraser":
                name, module, arguments = words[1], "pateraser_fl.cli.main", words[1:]
            else:
                name, module, arguments = words[2], words[2], words[3:]
            capsys.readouterr()
            assert importlib.import_module(module).main(arguments) == 0, words
            printed[name] = printed.get(name, "") + " ".join(capsys.readouterr().out.split())
    assert "bit for bit" in printed["simulations.run"] and "bit for bit" in printed["verify"]
    assert Path("results/report.html").is_file()
    assert "Exact?" in printed["simulations.compare"] and "Nearest to P00042" in printed["similar"]
    assert "Backdoor" in printed["simulations.compare"] and "P01799" in printed["predict"]
    assert "asked to be erased: 1." in printed["add"] and printed["status"].startswith("erased")
    assert "statin" in printed["similar"] and "no trial" in printed["similar"]
    verdicts = names["comparison"].runs.groupby("method")["equals_retrain"].sum()
    assert verdicts.to_dict() == {"exact": 2, "ignore": 0}


def test_the_example_of_a_federation_runs(capsys):
    exec(blocks("federation")[0][1], {})
    assert "no reply came in time" in capsys.readouterr().out


def test_the_examples_of_the_estimator_run():
    names = {}
    for _, block in blocks("estimator"):
        exec(block, names)
    assert names["search"].best_score_ > 0.9


def test_the_example_of_an_encoder_learns_and_equals_retraining(tmp_path, monkeypatch):
    source, use = (block for _, block in blocks("methods") if "Prototypes" in block)
    (tmp_path / "prototypes.py").write_text(source, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    exec(use, names := {})
    ours = names["comparison"].runs.query("method == 'ours'")
    assert list(ours["equals_retrain"]) == [True, True]
    assert ours["after_auroc"].min() > 0.9


def test_the_example_of_a_measure_tells_erasing_from_ignoring():
    (block,) = (block for _, block in blocks("compare") if "def drift" in block)
    exec(block, names := {})
    drift = names["result"].runs.set_index("method")["drift"]
    assert drift["exact"] == 0 < drift["ignore"]


def test_the_example_of_a_comparison_gives_a_runs_models():
    (block,) = (block for _, block in blocks("compare") if "result.models" in block)
    exec(block, names := {})
    assert names["original"].sha256 != names["unlearned"].sha256 == names["retrained"].sha256
