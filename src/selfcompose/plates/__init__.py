"""Elastic plates with holes: the generated set on meshes."""
