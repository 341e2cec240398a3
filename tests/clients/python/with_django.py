"""Django's cache, and sessions that are kept in it. See ../README.md."""

import sys

import django
from django.conf import settings
from django.core.cache import cache
from django.http import HttpRequest, HttpResponse
from django.test import Client
from django.urls import path

from lines import answer

settings.configure(
    CACHES={"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": f"redis://{sys.argv[4]}"}},
    SESSION_ENGINE="django.contrib.sessions.backends.cache",
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["testserver"],
    SECRET_KEY="for tests",
)
django.setup()


def visit(request: HttpRequest, key: str) -> HttpResponse:
    """Counts in the cache and in the session, which must agree."""
    cache.add(key, 0)
    count = cache.incr(key)
    request.session[key] = request.session.get(key, 0) + 1
    assert request.session[key] == count, (request.session[key], count)
    pages = {f"page:{number}": [count, number] for number in range(5)}
    cache.set_many(pages)
    assert cache.get_many(pages) == pages
    return HttpResponse(str(count))


urlpatterns = [path("<key>", visit)]
browser = Client()


def incr(key: str) -> str:
    return browser.get(f"/{key}").text


def tour(tag: str) -> None:
    entries = {f"{tag}:{number}": b"\x00\xff\r\n" for number in range(5)}
    cache.set_many(entries, timeout=60)
    assert all(cache.touch(key, None) for key in entries)
    assert cache.get_many(entries) == entries
    cache.delete_many(entries)
    assert cache.get_many(entries) == {}
    assert cache.get_or_set(tag, "first") == cache.get_or_set(tag, "second") == "first"
    assert cache.delete(tag)


answer(incr, tour)
