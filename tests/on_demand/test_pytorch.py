"""`make test-pytorch`: an ordinary project, on the CPU. It downloads PyTorch, and a small model from huggingface.co."""

import os
import subprocess

from tests.support import needs
from tests.support.deployment import Site

TRAIN = """
import torch
from transformers import AutoModel, AutoTokenizer

name = "sentence-transformers/all-MiniLM-L6-v2"
tokenizer, encoder, head = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name), torch.nn.Linear(384, 2)
optimiser = torch.optim.Adam(head.parameters(), 0.05)
reviews = [("a good film", 1), ("a bad film", 0), ("great", 1), ("awful", 0)] * 4
for epoch in range(4):
    for texts, labels in torch.utils.data.DataLoader(reviews, batch_size=8, num_workers=2):
        with torch.no_grad():
            features = encoder(**tokenizer(list(texts), padding=True, return_tensors="pt")).last_hidden_state.mean(1)
        loss = torch.nn.functional.cross_entropy(head(features), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
print("loss", loss.item())
torch.save(head.state_dict(), "head.pt")
"""


def test_it_trains_unchanged_and_then_again_with_no_network(tmp_path):
    needs.sandbox()
    project = tmp_path / "project"
    project.mkdir()
    (project / "train.py").write_text(TRAIN)
    (project / "requirements.txt").write_text("torch==2.13.0\ntransformers\nnumpy\n")
    index_flags = ["--package-index", os.environ["INDEX"]] if os.environ.get("INDEX") else []
    hub_variables = [f"--env={name}" for name in os.environ if name.startswith(("HF_HUB_", "SSL_CERT_"))]
    with Site(tmp_path) as site:
        site.add_host("--allow-network", *index_flags)
        for options in (["--network", *hub_variables], []):
            command = [*site.program, "run", *options, "--", "python", "train.py"]
            result = subprocess.run(command, cwd=project, env=site.cli_environment(), capture_output=True, text=True)
            assert result.returncode == 0, result.stdout + result.stderr
            final_loss = float(result.stdout.split()[-1])
            assert final_loss < 0.1
            (project / "head.pt").unlink()
    assert "installed already" in result.stdout
