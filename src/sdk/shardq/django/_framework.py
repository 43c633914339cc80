"""Django's Tasks framework: its own from version 6, and before that the package django-tasks."""

from importlib import import_module
from importlib.util import find_spec

import django
from django.core.exceptions import ImproperlyConfigured

_PACKAGE = "django.tasks" if django.VERSION >= (6,) else "django_tasks"
if not find_spec(_PACKAGE):
    raise ImproperlyConfigured("Before Django 6, shardq's backend needs the package django-tasks.")

base = import_module(f"{_PACKAGE}.base")
exceptions = import_module(f"{_PACKAGE}.exceptions")
signals = import_module(f"{_PACKAGE}.signals")
task_backends = import_module(_PACKAGE).task_backends
BaseTaskBackend = import_module(f"{_PACKAGE}.backends.base").BaseTaskBackend

if django.VERSION >= (6,):
    InvalidTask = exceptions.InvalidTask
    normalize_json = import_module("django.utils.json").normalize_json
else:
    InvalidTask = exceptions.InvalidTaskError
    normalize_json = import_module("django_tasks.utils").normalize_json
