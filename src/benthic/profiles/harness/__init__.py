"""Harness profiles."""

from typing import TYPE_CHECKING

from benthic._lazy import exports

if TYPE_CHECKING:
    from .harness_profiles import GeneralPurposeSubagentProfile as GeneralPurposeSubagentProfile
    from .harness_profiles import HarnessProfile as HarnessProfile
    from .harness_profiles import HarnessProfileConfig as HarnessProfileConfig
    from .harness_profiles import register_harness_profile as register_harness_profile
else:
    __all__, __getattr__ = exports(
        __name__,
        {
            ".harness_profiles": "GeneralPurposeSubagentProfile HarnessProfile HarnessProfileConfig "
            "register_harness_profile",
        },
    )
