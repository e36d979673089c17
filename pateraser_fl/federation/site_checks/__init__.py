"""Finding bad sites: `profiles` summarises them, `discordance` compares those, and `checks` says why."""

from pateraser_fl.federation.site_checks.checks import SiteChecks as SiteChecks
