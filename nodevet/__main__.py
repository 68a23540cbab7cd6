from nodevet.cli.main import main

main()
