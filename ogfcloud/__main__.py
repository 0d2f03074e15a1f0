"""`python -m ogfcloud` is the same as `ogfcloud`."""

from ogfcloud.cli import main

if __name__ == "__main__":
    main()
