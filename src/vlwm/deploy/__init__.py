"""A model in others' hands: model folders, the hub, ONNX and stable-worldmodel."""
