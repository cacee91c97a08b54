from gputide.agent.supervisor.main import main

main()
