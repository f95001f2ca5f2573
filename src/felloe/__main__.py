from felloe.cli import main

raise SystemExit(main())
