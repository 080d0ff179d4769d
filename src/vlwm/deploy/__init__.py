"""A model in others' hands: model folders, the hub and stable-worldmodel."""
