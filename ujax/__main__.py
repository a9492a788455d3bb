from ujax.cli import main

main()
