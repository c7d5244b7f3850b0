from tests.pages import run_examples


def test_the_example_on_the_asynchrony_page_runs_and_its_assertions_hold():
    run_examples("asynchrony.md")
