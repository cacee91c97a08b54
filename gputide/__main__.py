from gputide.cli import main

main()
