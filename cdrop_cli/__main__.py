from cdrop_cli.cli import main

main()
