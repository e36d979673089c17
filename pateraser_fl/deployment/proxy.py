"""The nginx that lets hospitals reach the SuperLink's Fleet API, and nothing else."""

import os
import shutil
from pathlib import Path

from pateraser_fl.deployment.addresses import LOOPBACK, Address
from pateraser_fl.errors import InputError

NGINX_FILE = "nginx.conf"
_NGINX_TEMPLATE = """\
# Written anew at each start. Paths are relative to this folder.
daemon off;
pid logs/nginx.pid;
error_log stderr;
events {{}}

http {{
    access_log off;
    server_tokens off;
    client_body_temp_path logs/nginx;
    proxy_temp_path logs/nginx;
    fastcgi_temp_path logs/nginx;
    uwsgi_temp_path logs/nginx;
    scgi_temp_path logs/nginx;

    server {{
        listen {listen} ssl;
        ssl_protocols TLSv1.3;
        ssl_certificate tls/server.crt;
        ssl_certificate_key tls/server.key;

        # The Fleet API, where every call needs a registered node's signature.
        location /v1/fleet/ {{
            proxy_pass https://{superlink}/v1/fleet/;
            proxy_ssl_protocols TLSv1.3;
            proxy_ssl_verify on;
            proxy_ssl_name localhost;
            proxy_ssl_trusted_certificate tls/ca.crt;
            proxy_http_version 1.1;
            client_max_body_size 64m;
            # With buffering, nginx would write large updates to temporary files.
            proxy_request_buffering off;
            proxy_buffering off;
        }}

        # The Control API and the Runtime API are for the coordinator alone.
        location / {{
            return 403;
        }}
    }}
}}
"""
"""nginx stands before the SuperLink, whose one port also serves the APIs that start and run apps."""


def proxy_configuration(public: Address, superlink: Address) -> str:
    """The configuration that passes calls from the `public` address on to the SuperLink."""
    listen = f"{LOOPBACK}:{public.port}" if public.is_loopback else public.port
    return _NGINX_TEMPLATE.format(listen=listen, superlink=superlink)


def find_nginx() -> str | None:
    """The path of nginx, if it is installed."""
    return shutil.which(
        "nginx", path=os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin"])
    )


def proxy_command(folder: Path) -> list[str]:
    """Runs nginx on the configuration in that folder, without `-e`, which came only with nginx 1.19.5."""
    nginx = find_nginx()
    if nginx is None:
        raise InputError(
            "Hospitals reach the SuperLink through nginx, which is not installed; install it (apt install "
            "nginx-light), or start with --no-proxy behind a proxy of your own."
        )
    return [nginx, "-p", str(folder), "-c", NGINX_FILE]
