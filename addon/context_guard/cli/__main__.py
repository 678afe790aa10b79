from context_guard.cli.main import main

main()
