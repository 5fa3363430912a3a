from wrlib.study.local import shares


def test_workers_share_out_cores_and_gpus():
    environments = shares(3, 8, ["4", "5"])
    assert [(e["OMP_NUM_THREADS"], e["CUDA_VISIBLE_DEVICES"]) for e in environments] == [
        ("2", "4"),
        ("3", "5"),
        ("3", "4"),
    ]
