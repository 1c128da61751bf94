from reband.cli import main

main()
