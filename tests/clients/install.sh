#!/bin/sh
# Installs the client libraries, and builds the programs that use them, in target/clients. Each step is skipped while
# its folder here is unchanged. Needs Python 3, Node.js, Go, a JDK and Maven. It installs Debian's Sidekiq, with Ruby.
set -eu
sources=$(cd "$(dirname "$0")" && pwd)
cache=$sources/../../target/clients

python() {
    python3 -m venv venv
    venv/bin/pip install --quiet --disable-pip-version-check --no-compile --requirement requirements.txt
}

node() {
    npm ci --silent --ignore-scripts
}

go() {
    command go build -buildvcs=false -o client .
}

java() {
    mvn --batch-mode --quiet dependency:copy-dependencies -DoutputDirectory=lib
    javac -proc:none -cp 'lib/*' -d classes ./*.java
}

# It has nothing to build.
ruby() {
    command ruby -c ./*.rb >/dev/null
}

if ! command -v sidekiq >/dev/null; then
    apt-get --quiet=2 update
    apt-get --quiet=2 install --no-install-recommends 'ruby-sidekiq=6.4.1*' >/dev/null
fi

for language in python node go java ruby; do
    stamp=$(cat "$sources/$language"/* | cksum)
    if [ "$stamp" != "$(cat "$cache/$language/stamp" 2>/dev/null)" ]; then
        echo "Installing the $language clients"
        mkdir -p "$cache/$language"
        cp "$sources/$language"/* "$cache/$language"
        (cd "$cache/$language" && $language)
        echo "$stamp" >"$cache/$language/stamp"
    fi
done

# Debian's package is only unpacked, since installing it would start a service.
if [ ! -x "$cache/exporter" ]; then
    if installed=$(command -v prometheus-redis-exporter); then
        ln -sf "$installed" "$cache/exporter"
    else
        cd "$cache"
        apt-get --quiet=2 download prometheus-redis-exporter
        dpkg --extract prometheus-redis-exporter_*.deb exporter-package
        ln -sf exporter-package/usr/bin/prometheus-redis-exporter exporter
    fi
fi
