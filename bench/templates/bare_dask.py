"""The same commands as Dask's tasks, on a disk that the workers share, with no cache."""

import os
import subprocess
import sys
from functools import partial

from distributed import Client, Security

key = os.environ["DATASPACE_CLUSTER_KEY"]
security = Security(tls_ca_file=key, tls_client_cert=key, require_encryption=True)
bash = partial(subprocess.check_call, shell=True, executable="bash", cwd=os.getcwd())
with Client(os.environ["DATASPACE_CLUSTER"], security=security, timeout=60) as client:
    client.wait_for_workers(2)
    if not sys.argv[1:]:
        os.makedirs("copy")
        step = "tr a-z A-Z < in/{0} > copy/{0}; echo >> @TALLY@"
        client.gather(client.map(bash, [step.format(name) for name in os.listdir("in")]))
        client.submit(bash, "cat copy/* > out; echo >> @TALLY@").result()
