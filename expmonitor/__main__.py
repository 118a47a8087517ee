from expmonitor.cli import main

raise SystemExit(main())
