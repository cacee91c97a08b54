"""`make test-pytorch`: a real training run that saves nothing is paused twice, on the CPU. It downloads PyTorch."""

import os

from tests.support import needs
from tests.support.deployment import Site
from tests.support.pausing import add_pausing_host, lend_again, pause
from tests.support.waiting import until

TRAIN = """
import hashlib, time
import torch

torch.manual_seed(0)
torch.set_num_threads(1)
inputs = torch.randn(4096, 64)
data = torch.utils.data.TensorDataset(inputs, (inputs[:, :8].sum(1) > 0).long())
loader = torch.utils.data.DataLoader(data, batch_size=32, shuffle=True, num_workers=2)
model = torch.nn.Sequential(torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Dropout(0.2), torch.nn.Linear(256, 2))
optimiser = torch.optim.Adam(model.parameters())
for epoch in range(12):
    for batch, labels in loader:
        loss = torch.nn.functional.cross_entropy(model(batch), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        time.sleep(0.01)
    print(f"epoch {epoch}.", flush=True)
weights = torch.nn.utils.parameters_to_vector(model.parameters())
print("weights", hashlib.sha256(weights.detach().numpy().tobytes()).hexdigest())
"""


def printed_lines(bo, task_id):
    return [line for line in bo.log(task_id).decode().splitlines() if line.startswith(("epoch", "weights"))]


def test_it_ends_with_the_same_weights_as_an_undisturbed_run(tmp_path):
    needs.pausing()
    project = tmp_path / "project"
    project.mkdir()
    (project / "train.py").write_text(TRAIN)
    (project / "requirements.txt").write_text("torch==2.13.0\nnumpy\n")
    index_flags = ["--package-index", os.environ["INDEX"]] if os.environ.get("INDEX") else []
    with Site(tmp_path) as site:
        bo = site.borrower
        host = add_pausing_host(site, *index_flags, room="4G")

        def submit():
            return site.cli("run", "--detach", "--cpus", "2", "--", "python", "train.py", cwd=project).stdout.strip()

        undisturbed_id = submit()
        until(lambda: bo.task(undisturbed_id)["final"], seconds=1200, every=1)

        paused_id = submit()
        for epoch in (b"epoch 1.", b"epoch 6."):
            bo.until_logged(paused_id, epoch)
            pause(host, paused_id)
            lend_again(host)
        task = bo.final(paused_id)

        assert task["state"] == "completed"
        assert bo.log(paused_id).count(b"[gputide: paused]") == 2
        assert printed_lines(bo, paused_id)[-1].startswith("weights")
        assert printed_lines(bo, paused_id) == printed_lines(bo, undisturbed_id)
