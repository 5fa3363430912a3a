from wrlib.cli import main

raise SystemExit(main())
