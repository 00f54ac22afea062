"""Settings that apply to one provider or model, wherever it is used."""

from typing import TYPE_CHECKING

from benthic._lazy import exports

if TYPE_CHECKING:
    from .harness.harness_profiles import GeneralPurposeSubagentProfile as GeneralPurposeSubagentProfile
    from .harness.harness_profiles import HarnessProfile as HarnessProfile
    from .harness.harness_profiles import HarnessProfileConfig as HarnessProfileConfig
    from .harness.harness_profiles import register_harness_profile as register_harness_profile
    from .provider.provider_profiles import ProviderProfile as ProviderProfile
    from .provider.provider_profiles import register_provider_profile as register_provider_profile
else:
    __all__, __getattr__ = exports(
        __name__,
        {
            ".harness.harness_profiles": "GeneralPurposeSubagentProfile HarnessProfile HarnessProfileConfig "
            "register_harness_profile",
            ".provider.provider_profiles": "ProviderProfile register_provider_profile",
        },
    )
