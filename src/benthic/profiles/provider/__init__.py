"""Provider profiles."""

from typing import TYPE_CHECKING

from benthic._lazy import exports

if TYPE_CHECKING:
    from .provider_profiles import ProviderProfile as ProviderProfile
    from .provider_profiles import apply_provider_profile as apply_provider_profile
    from .provider_profiles import get_provider_profile as get_provider_profile
    from .provider_profiles import register_provider_profile as register_provider_profile
else:
    __all__, __getattr__ = exports(
        __name__,
        {
            ".provider_profiles": "ProviderProfile apply_provider_profile get_provider_profile "
            "register_provider_profile",
        },
    )
