import sys

from dstui.cli.main import main

sys.exit(main())
