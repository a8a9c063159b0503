from skillward.cli.main import main

main()
