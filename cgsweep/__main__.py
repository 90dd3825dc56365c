from cgsweep.cli.main import main

main()
