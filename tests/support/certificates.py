import subprocess

from tests.support.servers import require_program


def self_signed(folder):
    """The files of a key, and of its certificate for 127.0.0.1."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 1"
    names = ["-subj", "/CN=forj", "-addext", "subjectAltName=IP:127.0.0.1"]
    files = ["-keyout", key, "-out", certificate]
    command = [require_program("openssl"), *request.split(), *names, *files]
    subprocess.run(command, check=True, capture_output=True)
    return key, certificate
