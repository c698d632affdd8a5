"""`python -m bridgecore`."""

import sys

from bridgecore._command import main

if __name__ == "__main__":
    sys.exit(main())
