"""The Celery worker, and the stages that it runs."""
