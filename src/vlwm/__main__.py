import sys

from vlwm.cli import main

sys.exit(main())
