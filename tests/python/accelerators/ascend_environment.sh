#!/bin/sh
# Usage: ascend_environment.sh DIR
# Builds DIR/bin/python, in which TileLang-Ascend lowers programs to device source. Its only wheel is for AArch64,
# Python 3.11 and glibc 2.38, so this is Debian's arm64 Python with a newer C library, run by qemu.
# Needs Debian with qemu-user and g++-aarch64-linux-gnu, and Python with pip. Writes nothing outside DIR.
set -eu
[ $# = 1 ] || { echo "usage: $0 DIR" >&2; exit 2; }
python=${PYTHON:-python3}
for tool in apt-get qemu-aarch64 aarch64-linux-gnu-g++ "$python"; do
  command -v "$tool" >/dev/null || { echo "$0: $tool is not installed" >&2; exit 1; }
done

mkdir -p "$1"
dir=$(cd "$1" && pwd)
stamp=$({ cat "$0"; echo "$dir"; } | sha256sum)
[ "$(cat "$dir/stamp" 2>/dev/null)" != "$stamp" ] || exit 0
root=$dir/sysroot
site=$dir/lib/python3.11/site-packages
work=$dir/downloads
rm -rf "$dir/stamp" "$root" "$site" "$work"
mkdir -p "$dir/bin" "$site" "$work/lists/partial" "$root/usr/lib"
ln -s usr/lib "$root/lib"
cd "$work"

# Debian's mirrors keep only the latest build of a package, so these are pinned by release.
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | head -n 1)
[ -n "$mirror" ] || { echo "$0: apt's sources name no Debian mirror" >&2; exit 1; }
for release in bookworm trixie; do
  echo "deb [arch=arm64 target=Packages signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main"
done >sources.list
: >status
private_apt() {
  apt-get --quiet=2 -o APT::Architecture=arm64 -o APT::Sandbox::User="$(id -un)" -o Dir::Cache="$work" \
    -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=- -o Dir::State::Lists="$work/lists" \
    -o Dir::State::Status="$work/status" "$@"
}
# The machine's hooks after an update would clean its own cache.
echo '#clear APT::Update;' >apt.conf
private_apt --config-file apt.conf --error-on=any update
private_apt --target-release bookworm download python3.11-minimal libpython3.11-minimal libpython3.11-stdlib \
  libpython3.11-dev libbz2-1.0 libexpat1 libffi8 liblzma5 libssl3 libuuid1 zlib1g
private_apt --target-release trixie download libc6 libgcc-s1 libstdc++6
for package in *.deb; do
  dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$root"
done

# What `import tilelang` needs, which is less than it declares: torch-npu is only for running kernels.
pip() { "$python" -m pip "$@" --quiet --no-cache-dir --no-deps --only-binary :all:; }
arm64="--platform manylinux2014_aarch64 --python-version 3.11"
pip install $arm64 --no-compile --root-user-action ignore --target "$site" attrs==24.2.0 cloudpickle==3.1.0 \
  decorator==5.1.1 ml_dtypes==0.5.0 numpy==1.26.4 psutil==6.1.0 scipy==1.13.1 torch==2.3.1 tqdm==4.67.1 \
  typing_extensions==4.12.2
pip install --no-compile --root-user-action ignore --target cython Cython==3.0.11
pip download $arm64 tilelang-ascend==0.1.4

# Of the bundled projects only TVM is unpacked. Lowering reads none of the others, and Huawei's licence for its own
# forbids their use in software for other processors.
"$python" - tilelang_ascend-*.whl "$site" <<'PYTHON'
import re, sys, zipfile
with zipfile.ZipFile(sys.argv[1]) as wheel:
    wheel.extractall(sys.argv[2], [n for n in wheel.namelist() if not re.match("tilelang/3rdparty/(?!tvm/)", n)])
PYTHON

printf 'home = %s\ninclude-system-site-packages = false\n' "$root/usr/bin" >"$dir/pyvenv.cfg"
cat >"$dir/bin/python" <<SHELL
#!/bin/sh
# The Cortex-A72 has neither pointer authentication nor SVE, which are slow to emulate.
exec qemu-aarch64 -cpu cortex-a72 -L "$root" -0 "$dir/bin/python" "$root/usr/bin/python3.11" "\$@"
SHELL
chmod +x "$dir/bin/python"

# Bytecode is the same on every processor, and far quicker to make without emulation. Some files are for other
# versions of Python and do not compile.
"$python" -m compileall -qq -j 0 -x '/(tests?|testing/_internal)/' "$root/usr/lib/python3.11" "$site" || true

# The first import builds TileLang's launcher, with the `cython` and $CXX that it finds. Nothing here launches a kernel,
# so the optimiser is left out.
printf '#!/bin/sh\nexec aarch64-linux-gnu-g++ -idirafter "%s" "$@" -O0\n' "$root/usr/include" >cython/bin/cross-g++
chmod +x cython/bin/cross-g++
PATH=$work/cython/bin:$PATH PYTHONPATH=$work/cython CXX=cross-g++ "$dir/bin/python" -c 'import tilelang'

cd "$dir"
rm -rf "$work"
echo "$stamp" >stamp
