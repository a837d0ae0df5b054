from jaxphy.cli import main

raise SystemExit(main())
