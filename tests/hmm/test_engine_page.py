from tests.pages import run_examples


def test_the_examples_on_the_engine_page_run_and_their_assertions_hold(capsys):
    run_examples("engine.md")
    assert capsys.readouterr().out.startswith("EM converged after")
