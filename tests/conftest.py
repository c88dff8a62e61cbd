def pytest_addoption(parser):
    parser.addoption("--real-ray", action="store_true", help="run tests/conformance on Ray itself")
