import sys

from titancheck.cli import main

sys.exit(main())
