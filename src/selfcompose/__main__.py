from selfcompose.cli import main

main()
