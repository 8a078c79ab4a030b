"""`python -m unhaze`, which is also how `accelerate launch -m` starts it."""

from unhaze.cli import main

if __name__ == "__main__":
    main()
