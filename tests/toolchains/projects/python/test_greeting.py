import greeting


def test_the_installed_package(capsys):
    greeting.main()
    assert capsys.readouterr().out == "hello from a wheel\n"
