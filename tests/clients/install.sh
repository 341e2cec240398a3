#!/bin/sh
# Installs the client libraries, and builds the programs that use them, in target/clients. Each step is skipped while
# its folder here is unchanged. Needs Python 3, Node.js, Go, a JDK and Maven.
set -eu
sources=$(cd "$(dirname "$0")" && pwd)
cache=$sources/../../target/clients

python() {
    python3 -m venv venv
    venv/bin/pip install --quiet --disable-pip-version-check --requirement requirements.txt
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

for language in python node go java; do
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
