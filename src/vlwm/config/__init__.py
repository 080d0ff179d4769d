"""Every setting, with its help and its limits. Within a command, each is one flag and one keyword."""

from vlwm.config.collecting import CollectConfig as CollectConfig
from vlwm.config.collecting import ConvertConfig as ConvertConfig
from vlwm.config.machine import DashboardConfig as DashboardConfig
from vlwm.config.machine import Device as Device
from vlwm.config.machine import Hardware as Hardware
from vlwm.config.machine import Precision as Precision
from vlwm.config.machine import Workers as Workers
from vlwm.config.measuring import DecoderConfig as DecoderConfig
from vlwm.config.measuring import TrialConfig as TrialConfig
from vlwm.config.reading import ReadConfig as ReadConfig
from vlwm.config.recipe import DataConfig as DataConfig
from vlwm.config.recipe import GuideConfig as GuideConfig
from vlwm.config.recipe import ModelConfig as ModelConfig
from vlwm.config.recipe import OptimConfig as OptimConfig
from vlwm.config.recipe import RunConfig as RunConfig
from vlwm.config.settings import Settings as Settings
from vlwm.config.study import StudyConfig as StudyConfig
