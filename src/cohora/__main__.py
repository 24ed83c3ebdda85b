from cohora.cli import main

main()
