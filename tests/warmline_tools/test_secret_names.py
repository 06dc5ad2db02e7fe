import os

from warmline_tools.files import secret_names


def test_search_of_a_large_tree_is_bounded_and_takes_the_shallowest_folders(tmp_path, monkeypatch):
    monkeypatch.setattr(secret_names, "_NEAREST_FOLDERS", 11)
    for number in range(10):
        (tmp_path / f"{number}/deep").mkdir(parents=True)
    (near := tmp_path / "7/.env").touch()
    (far := tmp_path / "0/deep/.env").touch()

    assert secret_names.nearest_secrets_under(os.fspath(tmp_path)) == [str(near)]
    assert secret_names.all_secrets_under(os.fspath(tmp_path)) == [str(near), str(far)]
