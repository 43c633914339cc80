"""For development only. docs/django.md says how to run the shop."""

import os
from pathlib import Path

import django

DEBUG = True
SECRET_KEY = "only for the example"
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = ["shardq.django", "shop"]
if django.VERSION < (6,):
    INSTALLED_APPS.append("django_tasks")
TASKS = {"default": {"BACKEND": "shardq.django.Backend"}}

# PGHOST, PGUSER and Postgres's other variables say where it is.
if name := os.environ.get("PGDATABASE"):
    DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": name}}
else:
    file = Path(__file__).parent / "shop.sqlite3"
    DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": file}}
