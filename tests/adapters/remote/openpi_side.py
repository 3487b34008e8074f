"""Run by the Python that has `openpi-client`: asks a server, and prints the replies."""

import json
import sys

import numpy as np
from openpi_client.websocket_client_policy import WebsocketClientPolicy

address, inputs = sys.argv[1], np.load(sys.argv[2])
client = WebsocketClientPolicy(address, api_key="hunter2")
request = {"observation/image": inputs["image"], "prompt": str(inputs["prompt"]), "step": np.int64(0)}
found = {"metadata": client.get_server_metadata()}
found["actions"] = client.infer(request | {"observation/ee_pos": inputs["ee_pos"]})["actions"].tolist()
try:
    client.infer(request)
except RuntimeError as error:
    found["error"] = str(error)
print(json.dumps(found))
