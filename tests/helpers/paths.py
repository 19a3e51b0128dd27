from pathlib import Path

REPOSITORY_DIRECTORY = Path(__file__).resolve().parents[2]
MODEL_FIXTURES_DIRECTORY = REPOSITORY_DIRECTORY / "tests" / "compatibility" / "fixtures"
REVIEW_FIXTURES_DIRECTORY = REPOSITORY_DIRECTORY / "tests" / "compatibility" / "review_fixtures"
