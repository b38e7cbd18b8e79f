from sonocad.cli import main

main()
