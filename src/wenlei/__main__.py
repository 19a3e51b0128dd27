"""``python -m wenlei``, which is also how ``torchrun`` starts it."""

from wenlei.cli import main

if __name__ == "__main__":
    main()
