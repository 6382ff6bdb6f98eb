from router_heads.cli.main import main

if __name__ == "__main__":
    main()
