# Sourced by the scripts that need real Redis and Valkey. It installs them with micromamba unless they are there, and
# exports the folders of their programs.
peers=${PICKET_PEERS:-${XDG_CACHE_HOME:-$HOME/.cache}/picket-peers}

install_peer() {
    [ -x "$peers/$1/bin/$1-server" ] && return
    command -v micromamba >/dev/null || { echo "installing $1 needs micromamba on the PATH" >&2; exit 1; }
    micromamba create -yq -p "$peers/$1" -c conda-forge "$1-server=$2"
}

install_peer redis 8.8.0
install_peer valkey 9.1.0
export REDIS_BIN="$peers/redis/bin" VALKEY_BIN="$peers/valkey/bin"
